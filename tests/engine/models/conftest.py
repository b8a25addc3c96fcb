from support.offline import hub, isolated, tiny_gguf  # noqa: F401
