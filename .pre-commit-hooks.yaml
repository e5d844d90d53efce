# To name a registry: args: [-r, patches/whisper.cpp, check]
# To commit while a patch is parked: args: [check, --allow-parked]
- id: patchkit-check
  name: patchkit check
  description: No patch is parked, every hunk fits and belongs to a patch, and the tree has no edit that no hunk explains.
  language: python
  entry: patchkit
  args: [check]
  pass_filenames: false
  always_run: true
