_base_ = "loaders.py"

num_classes = 14
dataset = dict(type="ModaNetDataset", data_root=r"{{$DATA_ROOT:data/modanet}}")
train_dataloader = val_dataloader = test_dataloader = dict(dataset=dataset)
