# Fine-tunes the starter model on this dataset. Classes and mirror pairs come from dataset.json.
_base_ = ['_base_/models/eclplus_dinov2.py', '_base_/recipes/eclplus_dinov2.py', '_base_/datasets/loaders.py']

num_classes = 12
dataset = dict(type="ParsingDataset", data_root=__import__("os").environ.get("DATA_ROOT", '/tmp/released/data'))

train_dataloader = dict(_base_.train_loading, dataset=dict(_base_.train_loading["dataset"], **dataset))
val_dataloader = test_dataloader = dict(dataset=dataset)
model = dict(
    data_preprocessor=_base_.data_preprocessor,
    backbone=dict(detail=dict(pretrained=False), context=dict(pretrained=False)),
    decode_head=dict(num_classes=num_classes),
)
load_from = "humanparse://starter"
train_cfg = dict(max_iters=200, val_interval=50)
