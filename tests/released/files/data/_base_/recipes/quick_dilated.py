# A dilated ResNet-18 gets too few steps on a CPU at the size and batch of `quick.py`.
_base_ = "quick.py"

input_size = (256, 160)
data_preprocessor = dict(size=input_size)
train_loading = dict(_base_.train_loading, batch_size=4)
train_loading["dataset"]["pipeline"][0]["size"] = input_size
auto_scale_lr = dict(base_batch_size=4)
optim_wrapper = dict(optimizer=dict(lr=0.002), paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.5))))
