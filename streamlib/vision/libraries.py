"""OpenCV and Pillow. They load with `streamlib.vision`, so that forked workers inherit them."""

from streamlib.workers import needs_extra

with needs_extra("vision", "streamlib.vision"):
    import cv2
    from PIL import Image, ImageEnhance, ImageOps, features

__all__ = ["Image", "ImageEnhance", "ImageOps", "cv2", "features"]
