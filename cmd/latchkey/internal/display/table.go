package display

import (
	"slices"
	"strings"
)

const (
	columnSeparator = "  "
	minTextWidth    = 10
)

// A Table is a header and rows of cells, in aligned columns. A column with nothing
// below its header is omitted.
type Table struct {
	layout string
	rows   [][]string
}

// NewTable returns a table with only a header. layout has a byte for each column:
//
//	l  aligned left
//	r  aligned right
//	o  aligned left, and omitted if the table is too wide
//	t  aligned left, and truncated if the table is still too wide
func NewTable(layout string, header ...string) *Table { return &Table{layout, [][]string{header}} }

// Add appends a row, which may omit the last columns.
func (t *Table) Add(cells ...string) { t.rows = append(t.rows, cells) }

// Width returns how many columns the table takes when nothing is truncated.
func (t *Table) Width() int { return sumWidths(t.getColumnWidths()) }

func sumWidths(widths []int) int {
	total := -len(columnSeparator)
	for _, width := range widths {
		if width > 0 {
			total += width + len(columnSeparator)
		}
	}
	return total
}

// getColumnWidths returns zero for a column that is omitted.
func (t *Table) getColumnWidths() []int {
	widths := make([]int, len(t.layout))
	for _, row := range t.rows[1:] {
		for i, cell := range row {
			widths[i] = max(widths[i], Width(cell))
		}
	}
	for i, title := range t.rows[0] {
		if widths[i] > 0 {
			widths[i] = max(widths[i], Width(title))
		}
	}
	return widths
}

// fitColumnWidths takes what exceeds maxWidth from the widest text.
func (t *Table) fitColumnWidths(maxWidth int) []int {
	widths := t.getColumnWidths()
	for i := range widths {
		if t.layout[i] == 'o' && sumWidths(widths) > maxWidth {
			widths[i] = 0
		}
	}
	for limit := slices.Max(widths); limit >= minTextWidth && sumWidths(widths) > maxWidth; limit-- {
		for i := range widths {
			if t.layout[i] == 't' {
				widths[i] = min(widths[i], limit)
			}
		}
	}
	return widths
}

// Lines returns a line for the header and each row, to fit in maxWidth columns if it can.
func (t *Table) Lines(maxWidth int) []string {
	widths := t.fitColumnWidths(maxWidth)
	lines := make([]string, len(t.rows))
	for i, row := range t.rows {
		var padded []string
		for j, cell := range row {
			cell = Truncate(cell, widths[j])
			switch padding := strings.Repeat(" ", max(widths[j]-Width(cell), 0)); {
			case widths[j] == 0:
			case t.layout[j] == 'r':
				padded = append(padded, padding+cell)
			default:
				padded = append(padded, cell+padding)
			}
		}
		lines[i] = strings.TrimRight(strings.Join(padded, columnSeparator), " ")
	}
	return lines
}
