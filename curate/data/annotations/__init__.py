"""What users say about their images: labels, boxes, metadata and conditions."""
