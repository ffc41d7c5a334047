"""Generated DICOM."""

from pydicom import Dataset
from pydicom.uid import CTImageStorage, generate_uid


def dicom(pixels, **attributes):
    file = Dataset()
    file.SOPClassUID, file.SOPInstanceUID = CTImageStorage, generate_uid()
    file.set_pixel_data(pixels, "MONOCHROME2", bits_stored=attributes.pop("BitsStored", 12))
    file.update(attributes)
    return file
