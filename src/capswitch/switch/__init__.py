"""From a classifier to a classifier, for any architecture."""

TUNINGS = {
    "sft": "capswitch.switch.simple:Simple",
    "wft": "capswitch.switch.weighted:Weighted",
    "tau_norm": "capswitch.switch.tau_norm:TauNorm",
    "focal": "capswitch.switch.focal:Focal",
    "anti_focal": "capswitch.switch.focal:AntiFocal",
}
