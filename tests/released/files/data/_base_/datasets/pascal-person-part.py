_base_ = "loaders.py"

num_classes = 7
dataset = dict(type="PascalPersonPartDataset", data_root=r"{{$DATA_ROOT:data/pascal-person-part}}")
train_dataloader = val_dataloader = test_dataloader = dict(dataset=dataset)
