_base_ = "loaders.py"

num_classes = 23
dataset = dict(type="CFPDDataset", data_root=r"{{$DATA_ROOT:data/cfpd}}")
train_dataloader = val_dataloader = test_dataloader = dict(dataset=dataset)
