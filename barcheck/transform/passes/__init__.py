"""The passes of `transform`. They propose edits and are not trusted."""
