"""The operational semantics: runs a kernel on concrete inputs, one wave step at a time."""
