"""Write core/catalogue.json, by importing the modules that core/registry.py lists."""

from dataclasses import fields

from capswitch.core.catalogue import CATALOGUE, Entry, format_catalogue
from capswitch.core.registry import REGISTRIES, Component, import_components


def entry_of(component: Component) -> Entry:
    """Return the fields that planning needs, without those that are at their default."""
    blank = Component(kind="", name="", module="", keys={})
    entry = {"kind": component.kind, "name": component.name, "version": component.version}
    for field in fields(component):
        value = getattr(component, field.name)
        if field.compare and field.name != "keys" and value != getattr(blank, field.name):
            entry[field.name] = value
    entry["keys"] = component.keys
    return entry


def catalogue_text() -> str:
    entries = []
    for registry in REGISTRIES:
        for module in registry.modules:
            for component in import_components(module):
                if component.kind == registry.kind:
                    entries.append(entry_of(component))
    return format_catalogue(entries)


if __name__ == "__main__":
    CATALOGUE.write_text(catalogue_text(), "utf-8")
