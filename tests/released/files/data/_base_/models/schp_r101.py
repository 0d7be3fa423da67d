# The network of SCHP's checkpoints. ImageNet's weights do not fit its wider stem.
_base_ = "ce2p_r101.py"

model = dict(backbone=dict(stem_channels=128, init_cfg=None))
