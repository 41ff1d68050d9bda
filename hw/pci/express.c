/*
 * The capabilities that make a function a PCI Express one.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "pci-internal.h"

#define EXPRESS_VERSION 2
#define EXPRESS_CAP_SIZE 0x3c
#define EXPRESS_TYPE_SHIFT 4
#define PM_VERSION 3

#define DEVCTL_WRITABLE                                                                            \
    (PCI_EXP_DEVCTL_CERE | PCI_EXP_DEVCTL_NFERE | PCI_EXP_DEVCTL_FERE | PCI_EXP_DEVCTL_URRE |      \
     PCI_EXP_DEVCTL_PAYLOAD | PCI_EXP_DEVCTL_READRQ)

unsigned pci_add_express(PCIDevice *pci, unsigned type)
{
    unsigned cap = pci_add_capability(pci, PCI_CAP_ID_EXP, EXPRESS_CAP_SIZE);

    pci_set(pci, cap + PCI_EXP_FLAGS, 2, EXPRESS_VERSION | type << EXPRESS_TYPE_SHIFT);
    pci_set(pci, cap + PCI_EXP_DEVCAP, 4, PCI_EXP_DEVCAP_RBER);
    pci_allow(pci, cap + PCI_EXP_DEVCTL, 2, DEVCTL_WRITABLE);

    /* One lane at the first generation's speed, which limits nothing. */
    pci_set(pci, cap + PCI_EXP_LNKCAP, 4, PCI_EXP_LNKCAP_SLS_2_5GB | PCI_EXP_LNKSTA_NLW_X1);
    pci_set(pci, cap + PCI_EXP_LNKCAP2, 4, PCI_EXP_LNKCAP2_SLS_2_5GB);
    pci_set(pci, cap + PCI_EXP_LNKSTA, 2, PCI_EXP_LNKSTA_CLS_2_5GB | PCI_EXP_LNKSTA_NLW_X1);
    pci_allow(pci, cap + PCI_EXP_LNKCTL, 2, PCI_EXP_LNKCTL_CCC | PCI_EXP_LNKCTL_ES);
    return cap;
}

void pci_add_express_endpoint(PCIDevice *pci)
{
    unsigned pm = pci_add_capability(pci, PCI_CAP_ID_PM, PCI_PM_SIZEOF);

    /* Power management is mandatory. The function keeps its state through D3. */
    pci_set(pci, pm + PCI_PM_PMC, 2, PM_VERSION);
    pci_set(pci, pm + PCI_PM_CTRL, 2, PCI_PM_CTRL_NO_SOFT_RESET);
    pci_allow(pci, pm + PCI_PM_CTRL, 2, PCI_PM_CTRL_STATE_MASK);
    pci_add_express(pci, PCI_EXP_TYPE_ENDPOINT);
}
