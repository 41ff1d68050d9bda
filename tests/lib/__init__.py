# SPDX-License-Identifier: GPL-2.0-or-later
"""What the black-box tests share."""
