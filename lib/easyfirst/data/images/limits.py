"""The files that every decoder refuses."""

MAX_PIXELS = 80_000_000
TOO_LARGE = f"it is over the limit of {MAX_PIXELS // 10**6} megapixels. Cut it into tiles"
NO_WINDOW = "it is CT with no window of its own"
WITH_CT = "radiographs and CT"  # the images that are given their own windows by default


class NotAnImageError(ValueError):
    """Not damaged, but something else: a text file, or a DICOMDIR or DICOM report."""

    def __init__(self, is_dicom: bool) -> None:
        self.is_dicom = is_dicom
        other = "it is not a PNG, JPEG, TIFF or DICOM image"
        super().__init__("it is a DICOM file with no image in it" if is_dicom else other)


def check_size(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise ValueError(TOO_LARGE)
