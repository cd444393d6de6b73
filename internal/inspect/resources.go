package inspect

import (
	"maps"
	"slices"

	"github.com/latchkey/latchkey/internal/schema"
)

// A Resource is one of a semaphore's named resources.
type Resource struct {
	Name      string
	Holder    *Holder // nil if it is free
	PermitID  schema.IDs
	IsRemoved bool
}

// loadResources lists the resources in their order, and then the removed ones that are held.
func (s *Snapshot) loadResources(r inspectReply, holders []*Holder) {
	held := map[string]Resource{}
	for _, h := range holders {
		for id := range h.IDs.All() {
			if name := h.record.GetResource(id); name != "" {
				held[name] = Resource{Name: name, Holder: h, PermitID: id, IsRemoved: true}
			}
		}
	}
	for _, name := range schema.ParseNames(r.scheduler.values[schema.ResourceListField]) {
		s.Resources = append(s.Resources, Resource{Name: name, Holder: held[name].Holder, PermitID: held[name].PermitID})
		delete(held, name)
	}
	for _, name := range slices.Sorted(maps.Keys(held)) {
		s.Resources = append(s.Resources, held[name])
	}
}
