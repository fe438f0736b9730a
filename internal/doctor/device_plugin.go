package doctor

import "fmt"

// checkDevicePlugin says who hands out the node's GPUs, if we were told to.
func (e *exam) checkDevicePlugin() {
	const name = "device-plugin"
	if e.daemon == nil {
		return
	}
	plugin, before := e.daemon.DevicePlugin, len(e.checks)
	if plugin == nil {
		if e.cfg.DevicePlugin {
			e.fail(name, "the plugin that runs has it off", e.system.restart)
		} else if len(e.cfg.Offer.Replicas) > 0 {
			e.warn(name, "it is off, so no card is shared by us", "set --device-plugin=true, or drop --gpu-replicas")
		}
		return
	}
	for _, fault := range plugin.Faults {
		e.fail(name, fault.Cause, fault.Fix)
	}
	for _, note := range plugin.Notes {
		e.warn(name, note.Cause, note.Fix)
	}
	for _, resource := range plugin.Resources {
		e.pass(name, fmt.Sprintf("the kubelet has %s from us: %d healthy, %d unhealthy", resource.Name, resource.Healthy, resource.Unhealthy))
	}
	if len(e.checks) == before {
		e.pass(name, "it stands by, as the node has no GPU for it or another instance hands them out")
	}
}
