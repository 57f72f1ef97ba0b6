"""The long-lived helper process that apps embed. `docs/helper.md` has its protocol."""
