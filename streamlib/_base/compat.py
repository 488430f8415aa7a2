"""Old import paths, MindSpore's and streamlib's own, and the errors for MindSpore's names that streamlib lacks.

A package takes part by ending with `__getattr__ = compat.module_getattr("its name")`. That puts its old paths into
`sys.modules`, where `import` and `pickle` find them. They load nothing until a name is asked of them.
"""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from typing import Any

# Each old path has the public names of a package. Where an old name behaved differently, a dict in that package's
# `legacy` module overrides it.
_OLD_PATHS: dict[str, tuple[str, str | None]] = {
    "engine": ("", None),
    "engine.datasets": ("", None),
    "engine.samplers": ("", None),
    "samplers": ("", None),
    "text.transforms": ("text", None),
    "text.utils": ("text", None),
    "transforms.c_transforms": ("transforms", None),
    "transforms.py_transforms": ("transforms", "PY_TRANSFORMS"),
    "transforms.transforms": ("transforms", None),
    "transforms.vision": ("vision", None),
    "transforms.vision.c_transforms": ("vision", "C_TRANSFORMS"),
    "transforms.vision.py_transforms": ("vision", "PY_TRANSFORMS"),
    "transforms.vision.py_transforms_util": ("vision.py_transforms_util", None),
    "vision.c_transforms": ("vision", "C_TRANSFORMS"),
    "vision.py_transforms": ("vision", "PY_TRANSFORMS"),
    "vision.transforms": ("vision", None),
    "vision.utils": ("vision", None),
}

# Modules of the first release that users' pickles and caches name, and where their classes are now.
_MOVED = {
    "errors": "_base.errors",
    "ops": "_ops",
    "ops.batch": "_ops.batch",
    "settings": "_base.settings",
    "sources": "_sources",
    "sources.listing": "_sources.files.listing",
    "sources.schema": "_sources.schema",
    "sparse": "_data.sparse",
    "tensor": "_data.tensor",
}

_LOADED_ON_USE = ("config", "dtype", "mindrecord", "slots", "text", "transforms", "vision")

_FUNCTION = "Pass `map` a function of your own in its place."

# By package: the way out, and the names that it is for.
_LACKING = {
    "": {
        "Read the files in a GeneratorDataset.": """
            AGNewsDataset AmazonReviewDataset CMUArcticDataset Caltech101Dataset Caltech256Dataset CelebADataset
            CityscapesDataset CoNLL2000Dataset DBpediaDataset DIV2KDataset EMnistDataset EnWik9Dataset FlickrDataset
            Flowers102Dataset Food101Dataset GTZANDataset IMDBDataset IWSLT2016Dataset IWSLT2017Dataset KITTIDataset
            KMnistDataset LFWDataset LJSpeechDataset LSUNDataset LibriTTSDataset ManifestDataset Multi30kDataset
            OmniglotDataset PennTreebankDataset PhotoTourDataset Places365Dataset QMnistDataset RenderedSST2Dataset
            SBDataset SBUDataset SQuADDataset SST2Dataset STL10Dataset SUN397Dataset SVHNDataset SemeionDataset
            SogouNewsDataset SpeechCommandsDataset TedliumDataset UDPOSDataset USPSDataset WIDERFaceDataset
            WikiTextDataset YahooAnswersDataset YelpReviewDataset YesNoDataset""",
        "Download the files, and read them with MindDataset.": "OBSMindDataset",
        "Make the rows in a GeneratorDataset.": "FakeImageDataset RandomDataset",
        "Every step returns a plain Dataset.": """
            BucketBatchByLengthDataset ConcatDataset FilterDataset MapDataset MappableDataset
            PaddedBatchDataset ProjectDataset RenameDataset ShuffleDataset SkipDataset SourceDataset
            TakeDataset ZipDataset""",
        "Dataset.explain() describes a pipeline.": "compare deserialize serialize show",
        _FUNCTION: "audio",
        "": "DSCallback DebugHook GraphData WaitedDSCallback dataloader debug sync_wait_for_dataset utils",
    },
    "config": {"": "get_video_backend set_video_backend"},
    "mindrecord": {
        "Read the data with streamlib's source for it, and call save() on that.": """
            Cifar10ToMR Cifar100ToMR CsvToMR ImageNetToMR MnistToMR TFRecordToMR""",
        "A call that fails raises.": "FAILED SUCCESS",
        "": "MindPage set_dec_mode set_enc_key set_enc_mode",
    },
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
            ConvertColor ConvertMode DecodeVideo Erase HsvToRgb LinearTransformation MixUp Perspective
            RandomLighting RandomPerspective ResizedCrop RgbToHsv SliceMode SlicePatches
            SoftDvppDecodeRandomCropResizeJpeg SoftDvppDecodeResizeJpeg ToNumpy UniformAugment""",
        "Use Pillow or OpenCV directly.": """
            ImageReadMode VideoDecoder encode_jpeg encode_png get_image_num_channels get_image_size read_file
            read_image read_video read_video_timestamps write_file write_jpeg write_png""",
    },
    "Dataset": {
        "Call it on what to_mindspore() returns.": "device_que recv send to_device",
        "Use text.Vocab.from_dataset.": "build_vocab",
        "Dataset.explain() describes a pipeline.": "to_json",
        "Use an iterator's state_dict and load_state_dict.": "get_init_step set_init_step",
        "Create another iterator.": "reset",
        "": """
            build_sentencepiece_vocab disable_sync dynamic_min_max_shapes get_args input_indexs set_dynamic_columns
            sync_update sync_wait""",
    },
}


def module_getattr(package: str) -> Callable[[str], Any]:
    """The `__getattr__` for one of streamlib's modules; "" is the top level."""
    for path, (home, overrides) in _OLD_PATHS.items():
        if _top(path) == package:
            _alias(path, home, partial(_old_names, home, overrides))
    for path, home in _MOVED.items() if not package else ():
        _alias(path, home, partial(_all_names, home))

    def __getattr__(name: str) -> Any:
        path = f"{package}.{name}".lstrip(".")
        if path in _OLD_PATHS or path in _MOVED or path in _LOADED_ON_USE:
            return import_module(_full(path))
        raise _not_in_module(package, package, name)

    return __getattr__


def lazy_package(
    package: str, with_torch: dict[str, str] | None = None
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """The `__getattr__` and `__dir__` for a package that takes the names of its `_public` module on first use.

    `with_torch` gives the modules of further names, each of which loads torch. They are listed where it is installed.
    """
    otherwise, own, with_torch = module_getattr(package), vars(sys.modules[_full(package)]), with_torch or {}

    def __dir__() -> list[str]:
        listed = vars(import_module(f"{_full(package)}._public"))
        public = {name: value for name, value in listed.items() if not name.startswith("_")}
        own.update(public, __all__=sorted([*public, *(with_torch if _is_module("torch") else ())]))
        return sorted({*own, *own["__all__"]})

    def __getattr__(name: str) -> Any:
        if name in with_torch:
            with _needs_torch(name):
                return own.setdefault(name, getattr(import_module(_full(with_torch[name])), name))
        may_be_public = name == "__all__" or not (name.startswith("_") or _is_module(f"{_full(package)}.{name}"))
        return own[name] if may_be_public and name in __dir__() else otherwise(name)

    return __getattr__, __dir__


def _needs_torch(name: str) -> AbstractContextManager[None]:
    if _is_module("torch"):
        return nullcontext()  # without loading the engine, which Windows cannot
    return import_module("streamlib.workers").needs_extra("torch", name)


def missing_method(name: str) -> AttributeError:
    """What `Dataset.__getattr__` raises."""
    return AttributeError(_lacking("Dataset", name) or f"'Dataset' object has no attribute {name!r}")


def _is_module(name: str) -> bool:
    return sys.modules[name] is not None if name in sys.modules else find_spec(name) is not None


def _top(path: str) -> str:
    """The package that puts an old path into `sys.modules`."""
    return top if (top := path.partition(".")[0]) in _LOADED_ON_USE else ""


def _all_names(home: str) -> dict[str, Any]:
    return vars(import_module(_full(home)))


def _old_names(package: str, overrides: str | None) -> dict[str, Any]:
    module = import_module(_full(package))
    found = {name: getattr(module, name) for name in module.__all__}
    return found | (_all_names(f"{package}.legacy")[overrides] if overrides else {})


def _alias(path: str, package: str, names: Callable[[], dict[str, Any]]) -> None:
    def __getattr__(name: str) -> Any:
        if name == "__all__":
            return list(names())
        if f"{path}.{name}" in _OLD_PATHS:
            return import_module(_full(f"{path}.{name}"))
        probe = name.startswith("_") and (name[1:2] == "_" or path not in _MOVED)  # as tools make of every module
        if probe or name not in (found := names()):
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


def _not_in_module(path: str, package: str, name: str) -> AttributeError:
    return AttributeError(_lacking(package, name) or f"module {_full(path)!r} has no attribute {name!r}")
