"""Generated files, read in every way, against the ffmpeg program: python -m tools.differential [COUNT] [FIRST_SEED]"""
