_base_ = "loaders.py"

num_classes = 20
dataset = dict(type="LIPParsingDataset", data_root=r"{{$DATA_ROOT:data/lip}}")
train_dataloader = val_dataloader = test_dataloader = dict(dataset=dataset)
