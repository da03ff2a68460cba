"""cone-plus: a stacked ensemble of embedding models, a dual encoder and a path ranker."""
