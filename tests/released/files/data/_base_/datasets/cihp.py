_base_ = "loaders.py"

num_classes = 20
dataset = dict(type="CIHPDataset", data_root=r"{{$DATA_ROOT:data/cihp}}")
train_dataloader = val_dataloader = test_dataloader = dict(dataset=dataset)
