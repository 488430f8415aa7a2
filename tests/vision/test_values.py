"""What each transform makes of a known image."""

import numpy as np
import pytest
from PIL import Image, ImageEnhance
from support import exact

from streamlib import vision as v
from streamlib.vision import Border, Inter, c_transforms, py_transforms

RGB = np.random.RandomState(0).randint(0, 256, (10, 14, 3), np.uint8)
CHW = RGB.transpose(2, 0, 1)
MEAN, STD = np.float32([120, 110, 100]), np.float32([50, 60, 70])
NORMAL = (RGB - MEAN) / STD
TENSOR = CHW * np.float32(1 / 255)

EXACT = [
    (v.HWC2CHW(), RGB, CHW),
    (v.HWC2CHW(), NORMAL, NORMAL.transpose(2, 0, 1)),
    (v.HWC2CHW(), RGB[..., 0], RGB[..., 0]),
    (v.ToTensor(), RGB, TENSOR),
    (v.ToTensor(np.float16), RGB[..., 0], TENSOR[:1].astype(np.float16)),
    (v.ToType(np.int32), RGB, RGB.astype(np.int32)),
    (v.Rescale(0.5, -1), RGB, (RGB / 2 - 1).astype(np.float32)),
    (v.Normalize(MEAN, STD), RGB, NORMAL),
    (v.Normalize(MEAN, STD, is_hwc=False), CHW, NORMAL.transpose(2, 0, 1)),
    (v.Normalize([120], [50]), RGB[..., 0], NORMAL[..., 0]),
    (v.NormalizePad(MEAN, STD), RGB, np.pad(NORMAL, ((0, 0), (0, 0), (0, 1)))),
    (v.NormalizePad([120], [50], "float16", False), CHW[0], np.float16([NORMAL[..., 0], np.zeros((10, 14))])),
    (v.HorizontalFlip(), RGB, RGB[:, ::-1]),
    (v.HorizontalFlip(), RGB.astype(np.int64) << 40, RGB[:, ::-1].astype(np.int64) << 40),
    (v.VerticalFlip(), RGB, RGB[::-1]),
    (v.Crop((1, 2), (3, 4)), RGB, RGB[1:4, 2:6]),
    (v.CenterCrop((5, 7)), RGB, RGB[2:7, 3:10]),
    (v.CenterCrop((13, 4)), RGB, np.pad(RGB[:, 5:9], ((2, 1), (0, 0), (0, 0)))),
    (v.Resize(20, Inter.NEAREST), RGB, RGB.repeat(2, 0).repeat(2, 1)),
    (v.Resize((5, 7), Inter.NEAREST), CHW[0].astype(np.int64) << 40, CHW[0, ::2, ::2].astype(np.int64) << 40),
    (v.Resize((1, 4)), np.uint8([[0, 100]]), np.uint8([[0, 25, 75, 100]])),
    (v.Resize((1, 1), Inter.AREA), np.uint8([[0, 10, 50]]), np.uint8([[20]])),
    (v.Resize((7, 9), Inter.PILCUBIC), RGB, np.asarray(Image.fromarray(RGB).resize((9, 7), Image.BICUBIC))),
    (v.RandomResizedCrop(10, scale=(2, 2), ratio=(1, 1)), RGB, RGB[:, 2:12]),
    (v.RandomColorAdjust(brightness=(2, 2)), RGB, np.minimum(RGB * 2.0, 255).astype(np.uint8)),
    (c_transforms.Pad((1, 2)), RGB, np.pad(RGB, ((1, 2), (1, 2), (0, 0)))),
    (py_transforms.RandomCrop((13, 17), (1, 2)), RGB, np.pad(RGB, ((1, 2), (1, 2), (0, 0)))),
    (py_transforms.Normalize([0.5], [0.25]), CHW / 255, (CHW / 255 - 0.5) / 0.25),
    (py_transforms.NormalizePad(MEAN, STD), CHW, np.pad(NORMAL.transpose(2, 0, 1), ((0, 1), (0, 0), (0, 0)))),
    (py_transforms.ToType(output_type=np.int16), RGB, RGB.astype(np.int16)),
]


@pytest.mark.parametrize(("transform", "image", "expected"), EXACT, ids=[type(case[0]).__name__ for case in EXACT])
def test_arrays(transform, image, expected):
    assert exact(transform(image)) == exact(expected)


ALIKE = [
    (v.RandomHorizontalFlip(1), RGB[:, ::-1]),
    (v.RandomVerticalFlip(1), RGB[::-1]),
    (v.RandomVerticalFlip(0), RGB),
    (v.CenterCrop((4, 6)), RGB[3:7, 4:10]),
    (v.RandomCrop((12, 18), (2, 1)), np.pad(RGB, ((1, 1), (2, 2), (0, 0)))),
    *[(v.Pad((1, 2, 3, 12), 0, mode), np.pad(RGB, ((2, 12), (1, 3), (0, 0)), mode.value)) for mode in Border],
    (v.RandomRotation((90, 90), expand=True), np.rot90(RGB)),
    (v.RandomRotation((180, 180), Inter.BILINEAR), RGB[::-1, ::-1]),
    (v.RandomColorAdjust(), RGB),
    (v.RandomColorAdjust(saturation=(0.5, 0.5)), ImageEnhance.Color(Image.fromarray(RGB)).enhance(0.5)),
    (v.RandomColorAdjust(contrast=(1.3, 1.3)), ImageEnhance.Contrast(Image.fromarray(RGB)).enhance(1.3)),
    (v.RandomSharpness((1.7, 1.7)), ImageEnhance.Sharpness(Image.fromarray(RGB)).enhance(1.7)),
    (v.RandomGrayscale(1), Image.fromarray(RGB).convert("L").convert("RGB")),
]


@pytest.mark.parametrize(("transform", "expected"), ALIKE, ids=[type(case[0]).__name__ for case in ALIKE])
def test_arrays_and_pil_images_agree_within_a_level(transform, expected):
    array, image = transform(RGB), transform(Image.fromarray(RGB))
    assert (type(array), array.dtype, image.mode) == (np.ndarray, np.uint8, "RGB")
    for result in array, image:
        assert np.shape(result) == np.shape(expected)
        assert abs(np.asarray(result, int) - np.asarray(expected)).max() <= 1


@pytest.mark.parametrize("shape", [(90, 131, 3), (2, 70, 71, 3), (5, 9, 7, 3)])
def test_normalize_at_sizes_around_its_chunk(shape):
    image = np.random.RandomState(0).randint(0, 256, shape, np.uint8)
    expected = (image - MEAN) / STD
    assert exact(v.Normalize(MEAN, STD)(image)) == exact(expected)
    assert exact(v.Normalize(MEAN, STD, False)(np.moveaxis(image, -1, -3))) == exact(np.moveaxis(expected, -1, -3))


@pytest.mark.parametrize(("given", "made"), [((375, 500), (256, 341)), ((500, 333), (384, 256)), ((9, 9), (256, 256))])
def test_one_number_is_the_shorter_side(given, made):
    image = np.zeros(given, np.uint8)
    assert v.Resize(256)(image).shape == v.Resize(256)(Image.fromarray(image)).size[::-1] == made


def test_pil_images_are_resized_by_pillow():
    image = Image.fromarray(RGB)
    assert v.Resize((4, 5))(image) == image.resize((5, 4), Image.BILINEAR)


def test_hue_turns_red_towards_green():
    red = np.uint8([[[255, 0, 0]]])
    for image in red, red.astype(float), Image.fromarray(red):
        assert abs(np.asarray(v.RandomColorAdjust(hue=(1 / 3, 1 / 3))(image), int) - [0, 255, 0]).max() <= 2


@pytest.mark.parametrize("transform", [v.Pad(1, (1, 2, 3)), v.RandomRotation((45, 45), fill_value=(1, 2, 3))])
def test_fill_value_is_red_green_blue(transform):
    for image in RGB, Image.fromarray(RGB):
        assert np.asarray(transform(image))[0, 0].tolist() == [1, 2, 3]
    assert transform(CHW[0])[0, 0] == 1


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGBA", "CMYK", "F"])
@pytest.mark.parametrize("border", [Border.CONSTANT, Border.EDGE])
def test_padding_keeps_the_mode_and_the_colours(mode, border):
    image = Image.fromarray(RGB).convert(mode)
    padded = v.Pad(2, 0, border)(image)
    assert padded.mode == mode
    assert np.array_equal(padded.crop((2, 2, 16, 12)).convert("RGB"), image.convert("RGB"))


def test_to_pil():
    assert [v.ToPIL()(RGB[..., :channels]).mode for channels in (1, 2, 3)] == ["L", "LA", "RGB"]
    assert np.array_equal(v.ToPIL()(RGB), RGB)


def test_the_old_decoders(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "image.png")
    data = np.fromfile(tmp_path / "image.png", np.uint8)
    assert exact(c_transforms.Decode(True)(data)) == exact(RGB)
    assert py_transforms.Decode()(data) == Image.fromarray(RGB)


BAD_ARGUMENTS = [
    (lambda: v.Resize(0), ValueError, "size"),
    (lambda: v.Resize(2.5), TypeError, "size"),
    (lambda: v.Resize(True), TypeError, "size"),
    (lambda: v.Resize(5, 1), TypeError, "Inter.NEAREST"),
    (lambda: v.Crop((-1, 0), 2), ValueError, "coordinates"),
    (lambda: v.Pad((1, 2, 3)), TypeError, "padding"),
    (lambda: v.Pad(1, 256), ValueError, "fill_value"),
    (lambda: v.Pad(1, 0, "edge"), TypeError, "Border.EDGE"),
    (lambda: v.Normalize([1, 2], [1]), ValueError, "must be equal"),
    (lambda: v.Normalize([1], [0]), ValueError, "std"),
    (lambda: v.Normalize(1, 1), TypeError, "mean"),
    (lambda: v.NormalizePad([1], [1], "int8"), ValueError, "dtype"),
    (lambda: v.RandomHorizontalFlip(float("nan")), ValueError, "prob"),
    (lambda: v.RandomResizedCrop(4, scale=(1, 0.5)), ValueError, "min,max"),
    (lambda: v.RandomResizedCrop(4, ratio=(0, 1)), ValueError, "ratio"),
    (lambda: v.RandomColorAdjust(hue=0.6), ValueError, "hue"),
    (lambda: v.RandomRotation(-1), ValueError, "degrees"),
    (lambda: v.RandomRotation(9, Inter.ANTIALIAS), ValueError, "resample"),
    (lambda: v.RandomErasing(value="noise"), ValueError, "random"),
    (lambda: v.MixUpBatch(0), ValueError, "alpha"),
    (lambda: v.ToTensor(str), TypeError, "output_type"),
    (lambda: c_transforms.Decode(rgb=False), ValueError, "rgb"),
]
BAD_INPUTS = [
    (lambda: v.Resize(4)([[1]]), TypeError, "NumPy or PIL"),
    (lambda: v.Resize(4)(RGB.ravel()), RuntimeError, "Decode it"),
    (lambda: v.Resize(4)(RGB[:0]), RuntimeError, "empty"),
    (lambda: v.Resize(4)(RGB, RGB), RuntimeError, "OneToOne"),
    (lambda: v.Resize(4)(RGB.astype(np.int64)), RuntimeError, "int64"),
    (lambda: v.HWC2CHW()(RGB[None]), RuntimeError, "before `batch`"),
    (lambda: v.Normalize(MEAN, STD)(CHW), RuntimeError, "is_hwc=False"),
    (lambda: v.Crop((8, 0), 3)(RGB), RuntimeError, "boundary"),
    (lambda: v.RandomCrop(11)(RGB), RuntimeError, "pad_if_needed"),
    (lambda: v.RandomCrop(2)(RGB, RGB[1:]), RuntimeError, "same height and width"),
    (lambda: v.Pad(1, (1, 2, 3))(CHW), RuntimeError, "3 channels"),
    (lambda: v.RandomColorAdjust()(CHW), RuntimeError, "RGB"),
    (lambda: v.CutOut(4)(CHW), RuntimeError, "is_hwc"),
    (lambda: v.RandomErasing()(Image.fromarray(RGB)), TypeError, "ToTensor"),
    (lambda: v.ToPIL()(NORMAL), TypeError, "uint8"),
    (lambda: v.MixUpBatch()(RGB[None], np.arange(1)), RuntimeError, "OneHot"),
    (lambda: v.CutMixBatch(v.ImageBatchFormat.NCHW)(RGB[None], np.eye(1)), RuntimeError, "image_batch_format"),
    (lambda: py_transforms.Normalize([0.5], [0.5])(CHW), RuntimeError, "ToTensor"),
]


@pytest.mark.parametrize(("call", "kind", "words"), BAD_ARGUMENTS + BAD_INPUTS)
def test_faults_are_explained(call, kind, words):
    with pytest.raises(kind, match=words):
        call()


@pytest.mark.parametrize(("shape", "inter"), [((9, 9, 5), "AREA"), ((3, 9, 600), "LINEAR")])
def test_more_channels_than_opencv_resizes_are_named_as_the_cause(shape, inter):
    with pytest.raises(RuntimeError, match=f"cannot resize {shape[2]} channels.*before ToTensor"):
        v.Resize((2, 4), Inter[inter])(np.zeros(shape, np.uint8))
