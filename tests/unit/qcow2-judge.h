/*
 * A reader and checker of qcow2 for tests, which shares no code with the driver.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/cipher.h"

/*
 * The first word of each sector of the disk in the version 3 image @file, or NULL if that is
 * damaged by more than leaks. @backing is the backing file's content, should it name one. @xts is
 * NULL unless the data are encrypted.
 */
GArray *qcow2_judge(const GByteArray *file, GBytes *backing, Xts *xts);
