"""From a label table and a folder of images to a cohort."""
