"""Captioners, each a body and a classifier, and the retriever that measures their captions."""

# A body's keyword-only arguments, with their defaults, are its keys in params.yaml.
ARCHITECTURES = {
    "att2in": "capswitch.models.att2in:Att2in",
    "updown": "capswitch.models.updown:UpDown",
    "transformer": "capswitch.models.transformer:Transformer",
}

# The body of a study whose base is a Hugging Face captioner.
PRETRAINED = {"pretrained": "capswitch.models.pretrained:Pretrained"}
