_base_ = ["data/_base_/models/ecl_mobilenetv3.py", "data/_base_/recipes/quick.py", "data/_base_/datasets/loaders.py"]

dataset = dict(type="ParsingDataset", data_root="data")
train_dataloader = dict(_base_.train_loading, batch_size=4, num_workers=0)
train_dataloader["dataset"].update(dataset)
train_dataloader["dataset"]["pipeline"][0].update(size=(48, 32), scale=(1, 1), flip=0)
val_dataloader = test_dataloader = dict(dataset=dataset, num_workers=0)
auto_scale_lr = dict(base_batch_size=4)
model = dict(
    data_preprocessor=dict(_base_.data_preprocessor, size=(48, 32)),
    backbone=dict(_delete_=True, type="ResNetV1c", depth=18, stem_channels=4, base_channels=4, num_stages=2,
                  strides=(1, 2), dilations=(1, 1), out_indices=(0, 1)),
    neck=dict(in_channels=4, reduction=2),
    decode_head=dict(
        num_classes=12, in_channels=(4, 8), in_index=(0, 1), channels=8, edge_channels=4,
        loss_decode=dict(type="ParsingCrossEntropy", balance=0.5),
        head=dict(in_channels=(4, 8), in_index=(2, 1), channels=8, context_channels=8, detail_channels=4,
                  num_layers=1, num_heads=2, feedforward_channels=8, dropout=0),
    ),
    auxiliary_head=None,
)
optim_wrapper = dict(optimizer=dict(lr=0.02))
train_cfg = dict(max_iters=80, val_interval=40)
default_hooks = dict(checkpoint=dict(interval=60))
randomness = dict(seed=0)
