_base_ = "loaders.py"

num_classes = 18
dataset = dict(type="FashionClothingDataset", data_root=r"{{$DATA_ROOT:data/fashion-clothing}}")
train_dataloader = val_dataloader = test_dataloader = dict(dataset=dataset)
