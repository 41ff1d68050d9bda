# The usual targets, passed on to the build directory that ./configure made.
# SPDX-License-Identifier: GPL-2.0-or-later
BUILD ?= build

.PHONY: all install uninstall clean check distclean

all install uninstall clean: $(BUILD)/build.ninja
	ninja -C '$(BUILD)' $(filter-out -j,$(filter -j%,$(MAKEFLAGS))) $@

check:
	$(dir $(realpath Makefile))scripts/check

distclean:
	rm -rf '$(BUILD)'

$(BUILD)/build.ninja:
	@echo 'Run ./configure first.' >&2; exit 1
