"""What `treadle.torch`, `treadle.webgpu` and the torch.compile backend are made of."""
