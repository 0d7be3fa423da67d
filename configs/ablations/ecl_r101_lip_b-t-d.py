# Table 5, B + T + D, which is table 6, B + T + SA + CA.
_base_ = "ecl_r101_lip_b-t-e-d.py"

model = dict(
    decode_head=dict(
        _base_.model.decode_head.head, _delete_=True, num_classes=_base_.num_classes, norm_cfg=_base_.norm_cfg
    )
)
