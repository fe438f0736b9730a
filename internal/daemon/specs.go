package daemon

import (
	"fmt"

	cdilib "tags.cncf.io/container-device-interface/pkg/cdi"

	"nri-nvidia-driver/internal/monitor"
	"nri-nvidia-driver/internal/publish"
	"nri-nvidia-driver/internal/specdir"
	"nri-nvidia-driver/pkg/cdi"
)

// publishSpecs writes the specs of a catalog, or removes ours if it is nil.
// NRI injection does not depend on them.
func (w *watcher) publishSpecs(catalog *cdi.Catalog) {
	if w.skipSpecs || (catalog == nil && !w.daemon) {
		return
	}
	if w.specs, w.specsErr = w.writeSpecs(catalog); w.daemon {
		w.attempt(monitor.PartCDI, w.specsErr)
	}
	// A failed write changes the directory too, and is left to the retry.
	if catalog == nil || w.specsErr != nil {
		return
	}
	w.published.Path(w.cfg.CDIDir)
	w.published.Path(cdilib.DefaultStaticDir)
	for _, file := range w.specs {
		w.published.Path(file.Path)
		if w.daemon && file.Rival {
			w.announce(file.Path, w.log, fmt.Sprintf("%q defines %s, so our spec of that kind is not written", file.Path, file.Kind))
		}
	}
}

func (w *watcher) writeSpecs(catalog *cdi.Catalog) ([]specdir.File, error) {
	dir := specdir.Dir{Host: w.root, Path: w.cfg.CDIDir}
	if catalog == nil {
		return nil, dir.Remove()
	}
	// Its lock makes instances take turns.
	state, err := publish.Open(w.root, w.cfg.StateDir)
	if err != nil {
		return nil, err
	}
	defer state.Close()
	for _, file := range dir.Paths() {
		// Write names the fix if this fails.
		_ = state.PrepareFile(file)
	}
	return dir.Write(catalog)
}
