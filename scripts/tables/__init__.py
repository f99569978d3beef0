"""The docs' tables and figures, made from what is published under results/."""
