"""What a model does and why: saliency, explanations and reports."""
