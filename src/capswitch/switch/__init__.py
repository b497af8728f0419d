"""From a classifier to a classifier, for any architecture."""

TUNINGS = {
    "sft": "capswitch.switch.simple:Simple",
    "wft": "capswitch.switch.weighted:Weighted",
}
