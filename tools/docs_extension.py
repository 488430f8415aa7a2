"""Shows the reference's generator the public names, as the packages work out `__all__` only when they run."""

from importlib import import_module

import griffe


class PublicNames(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **_) -> None:
        if obj.docstring:  # only the plural is shown as a Python session
            obj.docstring.value = obj.docstring.value.replace("\nExample:\n", "\nExamples:\n")

    def on_package(self, *, pkg: griffe.Module, **_) -> None:
        for package in (pkg, *pkg.modules.values()):
            if not package.is_alias and package.is_init_module and not package.name.startswith(("_", "workers")):
                self._export(package)

    def _export(self, package: griffe.Module) -> None:
        loaded = import_module(package.path)
        package.exports = []
        for name in loaded.__all__:
            value = getattr(loaded, name)
            if callable(value):  # modules and dtypes have pages of their own
                member = package.modules_collection[f"{value.__module__}.{value.__name__}"]
                package.set_member(name, griffe.Alias(name, member))
                package.exports.append(name)
                if member.is_class:
                    self._inherit(member, loaded.__all__)
        for name, member in package.members.items():
            member.public = name in package.exports

    def _inherit(self, kind: griffe.Class, public: list[str]) -> None:
        """Give a class the methods of its private bases, but leave those of a public base to that base's entry."""
        for base in kind.mro():
            if base.name in public or base.name == "Dataset":  # a base of the slot datasets too
                break
            for name, member in base.members.items():
                if name not in kind.members and not member.is_alias:
                    kind.set_member(name, griffe.Alias(name, member))
