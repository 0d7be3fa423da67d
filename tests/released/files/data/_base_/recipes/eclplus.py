_base_ = "quick.py"

optim_wrapper = dict(optimizer=dict(lr=0.008), paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.25))))
