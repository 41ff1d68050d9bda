/*
 * The virtio PCI transport as a device type: its properties, its identity and its life.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "virtio-pci-internal.h"

#define MODERN_ID_BASE 0x1040
#define MODERN_REVISION 1

typedef enum Form {
    FORM_PLAIN,
    FORM_TRANSITIONAL,
    FORM_NON_TRANSITIONAL,
    FORM_COUNT,
} Form;

typedef struct FormType {
    DeviceType type;
    const VirtIOPCIType *binding;
    Form form;
} FormType;

const Prop virtio_pci_props[] = {
    PROP(UINT, "vectors", VirtIOPCIConf, vectors, "4294967295",
         "MSI-X vectors; automatic: one for each queue, and one for the configuration"),
    PROP(UINT, QUEUE_SOFT_CAP_PROPERTY, VirtIOPCIConf, max_auto_queues, "64",
         "the most request queues that an automatic count gives", .min = 1,
         .max = VIRTIO_QUEUE_MAX),
    PROP(ON_OFF_AUTO, "disable-legacy", VirtIOPCIConf, disable_legacy, "auto",
         "leave out the legacy interface; auto: behind a pcie-root-port"),
    PROP(BOOL, "disable-modern", VirtIOPCIConf, disable_modern, "off",
         "leave out the virtio 1 interface"),
    PROP(BOOL, "ioeventfd", VirtIOPCIConf, ioeventfd, "on",
         "let the kernel pass kicks to the queues' threads"),
    PROP(BOOL, "page-per-vq", VirtIOPCIConf, page_per_vq, "off",
         "give each queue's doorbell a page of its own"),
    PROP_FIXED("modern-pio-notify", "off", "modern doorbells are in memory"),
    PROP_FIXED("ats", "off", "the machine has no IOMMU"),
    PROP_FIXED("aer", "off", "the machine reports no PCI Express errors"),
    {},
};

static VirtIOPCIProxy *proxy_of(Device *dev)
{
    return container_of(dev, VirtIOPCIProxy, pci.dev);
}

static const FormType *form_type(const Device *dev)
{
    return container_of(dev->type, FormType, type);
}

static VirtIODevice *vdev_of(Device *dev)
{
    return (VirtIODevice *)((char *)dev + form_type(dev)->binding->vdev_offset);
}

/* ---- What the guest does ---- */

static void release_doorbells(VirtIOPCI *vp, unsigned bar)
{
    for (unsigned i = 0; bar != VIRTIO_PCI_MSIX_BAR && i < vp->vdev->num_queues; i++) {
        VirtIOPCIQueue *queue = &vp->queues[i];

        doorbell_release(bar == VIRTIO_PCI_LEGACY_BAR ? &queue->legacy_doorbell
                                                      : &queue->modern_doorbell,
                         &vp->vdev->vqs[i]);
    }
}

static void reset_virtio(VirtIOPCI *vp)
{
    virtio_reset(vp->vdev);
    virtio_pci_irq_reset(vp);
    vp->regs = (CommonRegs){};
    /* The core has to see the kick of a legacy driver that does not wait for DRIVER_OK. */
    release_doorbells(vp, VIRTIO_PCI_LEGACY_BAR);
}

void virtio_pci_write_status(VirtIOPCI *vp, uint8_t status)
{
    if (status) {
        virtio_set_status(vp->vdev, status);
    } else if (virtio_prepare_reset(vp->vdev)) {
        reset_virtio(vp);
    } else {
        iobus_repeat_write();
    }
}

static void update_dma(VirtIOPCI *vp)
{
    virtio_set_dma(vp->vdev, pci_command(vp->pci, PCI_COMMAND_MASTER));
}

static void config_read(PCIDevice *pci, unsigned offset, unsigned size)
{
    VirtIOPCI *vp = proxy_of(&pci->dev)->transport;

    virtio_pci_window_access(vp, offset, size, false);
    virtio_pci_update_intx(vp);
}

static void config_written(PCIDevice *pci, unsigned offset, unsigned size)
{
    VirtIOPCI *vp = proxy_of(&pci->dev)->transport;

    virtio_pci_window_access(vp, offset, size, true);
    update_dma(vp);
    virtio_pci_update_intx(vp);
}

static void bar_unmapping(PCIDevice *pci, unsigned index)
{
    release_doorbells(proxy_of(&pci->dev)->transport, index);
}

static void route_changed(PCIDevice *pci, unsigned vector)
{
    virtio_pci_route_changed(proxy_of(&pci->dev)->transport, vector);
}

static const PCIDeviceOps pci_ops = { config_read, config_written, bar_unmapping, route_changed };

/* ---- Realize ---- */

void virtio_pci_auto_queues(VirtIOPCIProxy *proxy, QueuePlan *plan)
{
    /* MSI-X has more vectors than virtio has queues, so it never sets the limit. */
    static_assert(VIRTIO_QUEUE_MAX < MSIX_MAX_VECTORS, "each queue can have a vector");
    queue_plan_per_vcpu(plan, &proxy->pci.dev, proxy->conf.max_auto_queues, QUEUE_ORIGIN_SOFT_CAP);
}

static bool is_explicit(const Device *dev, const char *property)
{
    return device_prop_origin(dev, property) == PROP_ORIGIN_EXPLICIT;
}

/* The two long names fix the interfaces, whatever -global says. */
static bool apply_form(VirtIOPCIProxy *proxy, Error **errp)
{
    const Device *dev = &proxy->pci.dev;
    VirtIOPCIConf *conf = &proxy->conf;
    Form form = form_type(dev)->form;
    OnOffAuto fixed = form == FORM_TRANSITIONAL ? ON_OFF_AUTO_OFF : ON_OFF_AUTO_ON;
    const char *conflict = NULL;

    if (form == FORM_PLAIN) {
        return true;
    }
    if (is_explicit(dev, "disable-legacy") && conf->disable_legacy != fixed) {
        conflict = "disable-legacy";
    } else if (is_explicit(dev, "disable-modern") && conf->disable_modern) {
        conflict = "disable-modern";
    }
    if (conflict) {
        error_set(errp, 0, "%s contradicts the name %s", conflict, dev->type->name);
        error_append_hint(errp, "use %s to choose the interfaces", form_type(dev)->binding->name);
        return false;
    }
    conf->disable_legacy = fixed;
    conf->disable_modern = false;
    return true;
}

static bool check_legacy_only(const VirtIOPCI *vp, Error **errp)
{
    const Device *dev = &vp->pci->dev;
    const char *modern_only = NULL;

    if (!vp->legacy) {
        error_set(errp, 0, "disable-modern=on leaves the device with no interface");
        error_append_hint(errp, "add disable-legacy=off, which is not the default behind a "
                                "pcie-root-port");
        return false;
    }
    if (vp->vdev->conf.packed && is_explicit(dev, "packed")) {
        modern_only = "packed";
    } else if (vp->vdev->conf.iommu_platform) {
        modern_only = "iommu_platform";
    }
    if (modern_only) {
        error_set(errp, 0, "%s=on needs the modern interface", modern_only);
        error_append_hint(errp, "leave out disable-modern=on");
        return false;
    }
    return true;
}

static bool choose_interfaces(VirtIOPCI *vp, Error **errp)
{
    vp->modern = !vp->conf->disable_modern;
    vp->legacy = vp->conf->disable_legacy == ON_OFF_AUTO_AUTO
                     ? !pci_on_express_bus(vp->pci)
                     : vp->conf->disable_legacy == ON_OFF_AUTO_OFF;
    if (!vp->modern) {
        vp->vdev->host_features &= UINT32_MAX;
    }
    return vp->modern || check_legacy_only(vp, errp);
}

static bool choose_vectors(VirtIOPCIConf *conf, VirtIODevice *vdev, Error **errp)
{
    if (conf->vectors == VIRTIO_PCI_AUTO_VECTORS) {
        conf->vectors = vdev->num_queues + 1;
    } else if (conf->vectors > MSIX_MAX_VECTORS) {
        error_set(errp, 0, "vectors must be 0..%d, not %u", MSIX_MAX_VECTORS, conf->vectors);
        error_append_hint(errp, "leave it out to get one for each queue (%u here)",
                          vdev->num_queues + 1);
        return false;
    }
    vdev->plan.vectors = conf->vectors;
    return true;
}

static PCIIds function_ids(const VirtIOPCI *vp)
{
    uint16_t type = vp->vdev->ops->device_id;
    const VirtIOPCIType *binding = form_type(&vp->pci->dev)->binding;

    return (PCIIds){
        .vendor = PCI_VENDOR_VIRTIO,
        .device = vp->legacy ? binding->transitional_id : MODERN_ID_BASE + type,
        .subsystem_vendor = PCI_VENDOR_VIRTIO,
        .subsystem = vp->legacy ? type : PCI_SUBSYSTEM_VIRTUAL,
        .class_code = binding->class_code,
        .revision = vp->legacy ? VIRTIO_PCI_ABI_VERSION : MODERN_REVISION,
    };
}

bool virtio_pci_plug(VirtIOPCIProxy *proxy, Error **errp)
{
    VirtIODevice *vdev = vdev_of(&proxy->pci.dev);
    VirtIOPCI *vp = proxy->transport = g_new0(VirtIOPCI, 1);
    PCIIds ids;

    *vp = (VirtIOPCI){ .pci = &proxy->pci, .conf = &proxy->conf, .vdev = vdev };
    vp->queues = g_new0(VirtIOPCIQueue, vdev->num_queues);
    if (!virtio_machine_plug(vdev, &proxy->pci.dev, &virtio_pci_transport_ops, vp, errp) ||
        !apply_form(proxy, errp) || !choose_interfaces(vp, errp) ||
        !choose_vectors(&proxy->conf, vdev, errp)) {
        return false;
    }
    ids = function_ids(vp);
    if (!pci_realize(vp->pci, &pci_ops, &ids, errp)) {
        return false;
    }
    /* A backend is kicked through an eventfd even if the kick has taken an exit. */
    vdev->plan.fds += proxy->conf.ioeventfd || vdev->ops->start_rings ? vdev->num_queues : 0;
    virtio_pci_irq_init(vp);
    if (vp->legacy) {
        virtio_pci_legacy_init(vp);
    }
    if (vp->modern) {
        virtio_pci_modern_init(vp);
    }
    if (pci_on_express_bus(vp->pci)) {
        pci_add_express_endpoint(vp->pci);
    }
    return true;
}

/* ---- The hooks of the device type ---- */

static bool proxy_realize(Device *dev, Error **errp)
{
    return form_type(dev)->binding->realize(proxy_of(dev), errp);
}

static bool proxy_start(Device *dev, Error **errp)
{
    VirtIOPCI *vp = proxy_of(dev)->transport;

    if (!virtio_machine_start(vp->vdev, errp)) {
        return false;
    }
    update_dma(vp);
    return pci_start(dev, errp);
}

static void proxy_stop(Device *dev)
{
    VirtIOPCI *vp = proxy_of(dev)->transport;

    pci_hide(vp->pci);
    virtio_machine_stop(vp->vdev);
    virtio_pci_irq_reset(vp);
    pci_stop(dev);
}

static void proxy_finalize(Device *dev)
{
    VirtIOPCIProxy *proxy = proxy_of(dev);

    pci_finalize(dev);
    virtio_finalize(vdev_of(dev));
    if (form_type(dev)->binding->finalize) {
        form_type(dev)->binding->finalize(dev);
    }
    if (proxy->transport) {
        g_free(proxy->transport->queues);
        g_free(proxy->transport);
    }
}

static void proxy_reset(Device *dev)
{
    VirtIOPCI *vp = proxy_of(dev)->transport;

    reset_virtio(vp);
    pci_reset(dev);
    update_dma(vp);
}

static void proxy_set_running(Device *dev, bool running)
{
    virtio_set_running(vdev_of(dev), running);
    /* The interrupt controller may be saved before the main loop gets to the posted work. */
    virtio_pci_update_intx(proxy_of(dev)->transport);
}

static void proxy_describe(Device *dev, json_t *abi)
{
    VirtIOPCI *vp = proxy_of(dev)->transport;

    pci_describe(dev, abi);
    json_object_set_new(abi, "vectors", json_integer(vp->conf->vectors));
    json_object_set_new(abi, "disable-legacy", json_boolean(!vp->legacy));
    json_object_set_new(abi, "disable-modern", json_boolean(!vp->modern));
    json_object_set_new(abi, "page-per-vq", json_boolean(vp->conf->page_per_vq));
    virtio_describe(vp->vdev, abi);
}

static void proxy_state(Device *dev, StateIO *s)
{
    VirtIOPCI *vp = proxy_of(dev)->transport;

    pci_state(dev, s);
    common_regs_state(&vp->regs, s);
    virtio_state(vp->vdev, s);
    update_dma(vp);
    virtio_pci_irq_state(vp, s);
}

void virtio_pci_type_register(const VirtIOPCIType *type)
{
    static const struct {
        const char *name, *help;
    } suffixes[FORM_COUNT] = {
        [FORM_PLAIN] = { "", "" },
        [FORM_TRANSITIONAL] = { "-transitional", ", legacy and modern" },
        [FORM_NON_TRANSITIONAL] = { "-non-transitional", ", modern only" },
    };

    for (Form form = 0; form < FORM_COUNT; form++) {
        FormType *registered = g_new(FormType, 1);

        registered->binding = type;
        registered->form = form;
        registered->type = (DeviceType){
            .name = g_strconcat(type->name, suffixes[form].name, NULL),
            .help = g_strconcat(type->help, suffixes[form].help, NULL),
            .size = type->size,
            .category = type->category,
            .bus = BUS_PCI,
            .groups = type->groups,
            .probe = type->probe,
            .realize = proxy_realize,
            .start = proxy_start,
            .stop = proxy_stop,
            .finalize = proxy_finalize,
            .reset = proxy_reset,
            .set_running = proxy_set_running,
            .unplug_request = pci_unplug_request,
            .describe = proxy_describe,
            .state = proxy_state,
        };
        device_type_register(&registered->type);
    }
}
