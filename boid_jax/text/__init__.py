"""Files to paragraphs, paragraphs to sentences, sentences to tokens. No JAX."""
