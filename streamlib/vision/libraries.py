"""OpenCV and Pillow. They load with `streamlib.vision`, so that forked workers inherit them."""

try:
    import cv2
    from PIL import Image, ImageEnhance, ImageOps
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"streamlib.vision needs OpenCV and Pillow ({error}). "
        'Install them with `pip install ".[vision]"` in your clone of streamlib.',
        name=error.name,
    ) from error

__all__ = ["Image", "ImageEnhance", "ImageOps", "cv2"]
