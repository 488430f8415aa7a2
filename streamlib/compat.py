"""MindSpore's old import paths, and the errors for its names that streamlib lacks.

A package takes part by ending with `__getattr__ = compat.module_getattr("its name")`. That puts its old paths into
`sys.modules`, where `import` and `pickle` find them. They load nothing until a name is asked of them.
"""

import sys
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from opcode import opname
from typing import Any

# Each old path has the public names of a package. Where an old name behaved differently, a dict in that package's
# `legacy` module overrides it.
_OLD_PATHS: dict[str, tuple[str, str | None]] = {
    "engine": ("", None),
    "engine.datasets": ("", None),
    "engine.samplers": ("", None),
    "text.transforms": ("text", None),
    "text.utils": ("text", None),
    "transforms.c_transforms": ("transforms", None),
    "transforms.py_transforms": ("transforms", "PY_TRANSFORMS"),
    "transforms.transforms": ("transforms", None),
    "transforms.vision": ("vision", None),
    "transforms.vision.c_transforms": ("vision", "C_TRANSFORMS"),
    "transforms.vision.py_transforms": ("vision", "PY_TRANSFORMS"),
    "vision.c_transforms": ("vision", "C_TRANSFORMS"),
    "vision.py_transforms": ("vision", "PY_TRANSFORMS"),
    "vision.transforms": ("vision", None),
    "vision.utils": ("vision", None),
}

_LOADED_ON_USE = ("config", "dtype", "samplers", "slots", "text", "transforms", "vision")

_FUNCTION = "Pass `map` a function of your own in its place."

# By package: the way out, and the names that it is for.
_LACKING = {
    "": {
        "Read the files in a GeneratorDataset.": """
            AGNewsDataset AmazonReviewDataset CMUArcticDataset Caltech101Dataset Caltech256Dataset CelebADataset
            CityscapesDataset CoNLL2000Dataset CocoDataset DBpediaDataset DIV2KDataset EMnistDataset EnWik9Dataset
            FlickrDataset Flowers102Dataset Food101Dataset GTZANDataset IMDBDataset IWSLT2016Dataset IWSLT2017Dataset
            KITTIDataset KMnistDataset LFWDataset LJSpeechDataset LSUNDataset LibriTTSDataset ManifestDataset
            Multi30kDataset OmniglotDataset PennTreebankDataset PhotoTourDataset Places365Dataset QMnistDataset
            RenderedSST2Dataset SBDataset SBUDataset SQuADDataset SST2Dataset STL10Dataset SUN397Dataset SVHNDataset
            SemeionDataset SogouNewsDataset SpeechCommandsDataset TedliumDataset UDPOSDataset USPSDataset VOCDataset
            WIDERFaceDataset WikiTextDataset YahooAnswersDataset YelpReviewDataset YesNoDataset""",
        "MindRecord files are not read: convert them to TFRecord.": "MindDataset OBSMindDataset",
        "Make the rows in a GeneratorDataset.": "FakeImageDataset RandomDataset",
        "Every step returns a plain Dataset.": """
            BatchDataset BucketBatchByLengthDataset ConcatDataset FilterDataset MapDataset MappableDataset
            PaddedBatchDataset ProjectDataset RenameDataset RepeatDataset ShuffleDataset SkipDataset SourceDataset
            TakeDataset ZipDataset""",
        "Dataset.explain() describes a pipeline.": "compare deserialize serialize show",
        _FUNCTION: "audio",
        "Call .cache() on the dataset.": "DatasetCache",
        "": "DSCallback DebugHook GraphData WaitedDSCallback dataloader debug sync_wait_for_dataset utils",
    },
    "config": {"": "get_video_backend set_video_backend"},
    "transforms": {_FUNCTION: "Plugin PyTensorOperation TensorOperation Unique"},
    "text": {
        _FUNCTION: """
            CaseFold CharNGram FastText FilterWikipediaXML GloVe JiebaMode JiebaTokenizer Ngram NormalizeUTF8
            PythonTokenizer RegexReplace RegexTokenizer SPieceTokenizerLoadType SPieceTokenizerOutType
            SentencePieceModel SentencePieceTokenizer SentencePieceVocab SlidingWindow ToVectors
            UnicodeScriptTokenizer Vectors""",
    },
    "vision": {
        _FUNCTION: """
            AdjustBrightness AdjustContrast AdjustGamma AdjustHue AdjustSaturation AdjustSharpness Affine AutoAugment
            AutoAugmentPolicy AutoContrast BoundingBoxAugment ConvertColor ConvertMode DecodeVideo Equalize Erase
            FiveCrop GaussianBlur Grayscale HsvToRgb Invert LinearTransformation MixUp PadToSize Perspective Posterize
            RandAugment RandomAdjustSharpness RandomAffine RandomAutoContrast RandomColor RandomCropWithBBox
            RandomEqualize RandomHorizontalFlipWithBBox RandomInvert RandomLighting RandomPerspective RandomPosterize
            RandomResizeWithBBox RandomResizedCropWithBBox RandomSelectSubpolicy RandomSolarize
            RandomVerticalFlipWithBBox ResizeWithBBox ResizedCrop RgbToHsv Rotate SliceMode SlicePatches
            SoftDvppDecodeRandomCropResizeJpeg SoftDvppDecodeResizeJpeg Solarize TenCrop ToNumpy TrivialAugmentWide
            UniformAugment""",
        "Use Pillow or OpenCV directly.": """
            ImageReadMode VideoDecoder encode_jpeg encode_png get_image_num_channels get_image_size read_file
            read_image read_video read_video_timestamps write_file write_jpeg write_png""",
    },
    "Dataset": {
        "Iterate over the dataset, and move each batch to the device yourself.": "device_que recv send to_device",
        "Iterate over the dataset, and write the rows yourself.": "save",
        "Use text.Vocab.from_dataset.": "build_vocab",
        "Dataset.explain() describes a pipeline.": "to_json",
        "Use an iterator's state_dict and load_state_dict.": "get_init_step set_init_step",
        "Create another iterator.": "reset",
        "": """
            build_sentencepiece_vocab disable_sync dynamic_min_max_shapes get_args input_indexs set_dynamic_columns
            sync_update sync_wait""",
    },
}


def module_getattr(package: str, homes: dict[str, str] | None = None) -> Callable[[str], Any]:
    """The `__getattr__` for one of streamlib's modules; "" is the top level.

    `homes` has the names that are imported on first use: for each module, by its path in streamlib, those it defines.
    """
    home_of = {name: home for home, names in (homes or {}).items() for name in names.split()}
    for path in _OLD_PATHS:
        if path.partition(".")[0] == (package or "engine"):
            _register(path)

    def __getattr__(name: str) -> Any:
        if name in home_of:
            value = getattr(import_module(_full(home_of[name])), name)
            setattr(sys.modules[_full(package)], name, value)
            return value
        path = f"{package}.{name}".lstrip(".")
        if path in _OLD_PATHS or path in _LOADED_ON_USE:
            return import_module(_full(path))
        raise _not_in_module(package, package, name)

    return __getattr__


def missing_method(name: str) -> AttributeError:
    """What `Dataset.__getattr__` raises."""
    return AttributeError(_lacking("Dataset", name) or f"'Dataset' object has no attribute {name!r}")


def _register(path: str) -> None:
    package, overrides = _OLD_PATHS[path]

    def names() -> dict[str, Any]:
        module = import_module(_full(package))
        found = {name: getattr(module, name) for name in module.__all__}
        return found | (getattr(import_module(_full(f"{package}.legacy")), overrides) if overrides else {})

    def __getattr__(name: str) -> Any:
        if name == "__all__":
            return list(names())
        if f"{path}.{name}" in _OLD_PATHS:
            return import_module(_full(f"{path}.{name}"))
        if name.startswith("_") or name not in (found := names()):  # tools probe every module for dunder names
            raise _not_in_module(path, package, name)
        setattr(alias, name, found[name])
        return found[name]

    alias = module_from_spec(ModuleSpec(_full(path), None, is_package=True))
    vars(alias).update(__getattr__=__getattr__, __dir__=lambda: list(names()))
    sys.modules[alias.__name__] = alias


def _full(path: str) -> str:
    return f"streamlib.{path}".rstrip(".")


def _lacking(package: str, name: str) -> str | None:
    for way_out, names in _LACKING.get(package, {}).items():
        if name in names.split():
            return f"MindSpore's {name} is not in streamlib (docs/mindspore.md lists what is). {way_out}".rstrip()
    return None


def _not_in_module(path: str, package: str, name: str) -> Exception:
    """An AttributeError, as `hasattr` needs, except in `from ... import`, which would replace its message."""
    if (message := _lacking(package, name)) is None:
        return AttributeError(f"module {_full(path)!r} has no attribute {name!r}")
    asker = sys._getframe(2)
    importing = opname[asker.f_code.co_code[asker.f_lasti]] == "IMPORT_FROM"
    return ImportError(message) if importing else AttributeError(message)
