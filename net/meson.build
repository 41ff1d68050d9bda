sources += files('netdev.c')
