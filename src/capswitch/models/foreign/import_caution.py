"""Tell whether an imported model may lack its run's `norm_att_feat`. Planning uses this too."""

from pathlib import Path

from capswitch.core.files import read_document

_TOOLKIT_ARCHITECTURES = ("att2in", "updown", "transformer")


def import_caution(folder: Path) -> str | None:
    """Return what to tell the user of a model whose scaling of regions is not known, or None.

    The first release ignored `norm_att_feat`, and its folders are byte for byte those that the
    second wrote for a run without the option. Neither shows which it is.
    """
    path = folder / "model.json"
    if not path.is_file():
        return None
    document = read_document(path, "captioner")
    settings = document["settings"]
    if "unit_regions" in settings:
        is_unknown = settings["unit_regions"] is None  # a study's copy of such a model
    else:
        # An import names its file of weights here, and a study the digest of its features.
        source = document["features"].get("imported")
        is_import = source is not None and not source.startswith(("file:", "folder:"))
        is_unknown = is_import and settings["architecture"] in _TOOLKIT_ARCHITECTURES
    if not is_unknown:
        return None
    return (
        f"The model in {folder} comes from an import that did not record whether its run had "
        "norm_att_feat. If the run had it, the model's captions and scores are wrong. Run "
        "`capswitch import` on the run again, and use that folder."
    )
