"""Captioners, each a body and a classifier, and the retriever that measures their captions."""

# A body's keyword-only arguments, with their defaults, are its keys in params.yaml.
ARCHITECTURES = {
    "att2in": "capswitch.models.att2in:Att2in",
    "updown": "capswitch.models.updown:UpDown",
    "transformer": "capswitch.models.transformer:Transformer",
    "adaatt": "capswitch.models.adaatt:AdaAtt",
    "aoa": "capswitch.models.aoa:AoA",
    "object_relation": "capswitch.models.object_relation:ObjectRelation",
}

# The body of a study whose base is a Hugging Face captioner.
PRETRAINED = {"pretrained": "capswitch.models.pretrained:Pretrained"}

# What reads captions for the CLIP reward.
TEXT_ENCODERS = {
    "listener": "capswitch.models.reward_model:ListenerText",
    "pretrained": "capswitch.models.pretrained_text:PretrainedText",
}
