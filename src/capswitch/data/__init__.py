"""Readers that give one corpus type, and the vocabulary, features and batches made from it."""

# Functions (annotation files, root of the images, Reading) -> entries.
READERS = {
    "flickr8k": "capswitch.data.flickr8k:read",
    "files": "capswitch.data.caption_files:read",
    "sidecars": "capswitch.data.sidecars:read",
}

# Any other name is a Hugging Face model or a folder.
BACKBONES = {
    "pixels": "capswitch.data.pixel_backbone:PixelBackbone",
    "huggingface": "capswitch.data.pretrained_backbone:PretrainedBackbone",
}

# That of a study whose base is a Hugging Face captioner.
OWN_BACKBONES = {"captioner": "capswitch.data.captioner_backbone:CaptionerBackbone"}

# What a pretrained captioner brings in place of our own.
SUBWORDS = {"vocabulary": "capswitch.data.subwords:Subwords"}
