// Command exporter stands in for the DCGM exporter, whose library cannot be built from Go.
// It needs what that one does: its own library in the loader's cache, and a driver.
package main

import (
	"bytes"
	"log"
	"net/http"
	"os/exec"
)

func main() {
	cache, err := exec.Command("ldconfig", "-p").Output()
	if err != nil || !bytes.Contains(cache, []byte("libdcgm.so.4")) {
		log.Fatalf("the loader's cache lacks libdcgm.so.4: %v", err)
	}
	gpus, err := exec.Command("nvidia-smi").CombinedOutput()
	if err != nil {
		log.Fatalf("no driver: %v: %s", err, gpus)
	}
	log.Printf("watching %s", gpus)
	log.Fatal(http.ListenAndServe(":9400", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(gpus) })))
}
