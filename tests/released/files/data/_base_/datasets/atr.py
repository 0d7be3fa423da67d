_base_ = "loaders.py"

num_classes = 18
dataset = dict(type="ATRDataset", data_root=r"{{$DATA_ROOT:data/atr}}")
train_dataloader = val_dataloader = test_dataloader = dict(dataset=dataset)
