"""The features in which the CF stage compares real and generated latents."""
