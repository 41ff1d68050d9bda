/*
 * Users' text in a command line that virtlane writes. Context: any thread.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

/* @value as it stands in a list of parameters, where a comma is doubled. */
char *quote_commas(const char *value);
