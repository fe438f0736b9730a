package main

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/CycloneDX/cyclonedx-go"
	"github.com/google/licensecheck"
)

// makeNotices returns the licences and the SBOM, which are the same in all packages.
func makeNotices(builds []build, toolchain string) (notices tree, err error) {
	own := component{name: product, version: builds[0].Version, purl: "pkg:generic/" + product + "@" + builds[0].Version}
	if own.licences, err = readTexts("LICENSE"); err != nil {
		return nil, err
	}
	others, err := findComponents(builds, toolchain)
	if err != nil {
		return nil, err
	}
	bill, err := sbom(own, others)
	return tree{"LICENSES.txt": {content: licences(append([]component{own}, others...))}, product + ".cdx.json": {content: bill}}, err
}

// licences has each text once, under the names of all that it covers.
func licences(components []component) []byte {
	var texts []string
	covered := map[string][]string{}
	for _, c := range components {
		title := strings.TrimSpace(c.name + " " + c.version + "\n" + c.remark)
		for _, text := range c.licences {
			if text = strings.Trim(text, "\n"); covered[text] == nil {
				texts = append(texts, text)
			}
			covered[text] = slices.Compact(append(covered[text], title))
		}
	}
	var all []byte
	rule := strings.Repeat("=", 80)
	for _, text := range texts {
		all = fmt.Appendf(all, "%s\n%s\n%[1]s\n\n%[3]s\n\n", rule, strings.Join(covered[text], "\n"), text)
	}
	return all
}

func sbom(own component, others []component) ([]byte, error) {
	var components []cyclonedx.Component
	for _, c := range others {
		components = append(components, c.entry(cyclonedx.ComponentTypeLibrary))
	}
	bill := cyclonedx.NewBOM()
	bill.Metadata, bill.Components = &cyclonedx.Metadata{Component: new(own.entry(cyclonedx.ComponentTypeApplication))}, &components
	var encoded bytes.Buffer
	err := cyclonedx.NewBOMEncoder(&encoded, cyclonedx.BOMFileFormatJSON).SetPretty(true).EncodeVersion(bill, cyclonedx.SpecVersion1_5)
	return encoded.Bytes(), err
}

func (c component) entry(kind cyclonedx.ComponentType) cyclonedx.Component {
	names := slices.Clone(c.ownTerms)
	for _, text := range c.licences {
		for _, match := range licensecheck.Scan([]byte(text)).Match {
			names = append(names, match.ID)
		}
	}
	slices.Sort(names)
	var choices cyclonedx.Licenses
	for _, name := range slices.Compact(names) {
		// As a name, since not all that the scanner knows have an SPDX identifier.
		choices = append(choices, cyclonedx.LicenseChoice{License: &cyclonedx.License{Name: name}})
	}
	return cyclonedx.Component{BOMRef: c.purl, Type: kind, Name: c.name, Version: c.version, PackageURL: c.purl, Licenses: &choices}
}
