# The eclplus recipe scaled up for a GPU. Not yet trained: the rates are starting points.
_base_ = "ecl.py"

input_size = (512, 384)
data_preprocessor = dict(size=input_size)
train_loading = dict(
    dataset=dict(
        pipeline=[
            dict(type="LoadWithRandomWarp", size=input_size, scale=(0.75, 1.33), rotation=20, shift=0.05, stretch=0.1),
            dict(type="RandomTone"),
            dict(type="PackParsingInputs"),
        ]
    )
)
train_cfg = dict(max_epochs=30, val_interval=5)
optim_wrapper = dict(
    optimizer=dict(_delete_=True, type="AdamW", lr=0.002, weight_decay=0.05),
    paramwise_cfg=dict(custom_keys={"backbone.detail": dict(lr_mult=0.25), "backbone.context": dict(lr_mult=0.02)}),
)
param_scheduler = [dict(type="LinearLR", start_factor=0.01, by_epoch=False, end=1000), *_base_.param_scheduler]
